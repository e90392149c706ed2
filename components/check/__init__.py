"""Proof, before anything is rented, that the model compiles for the TPU and fits."""
