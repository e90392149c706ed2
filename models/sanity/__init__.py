"""Finds what would train with no error and then mislead, by what a model and its loss do on made-up examples.

It runs on any Keras backend. A probe that the model will not take proves nothing, and is left to the engine's check.
"""
