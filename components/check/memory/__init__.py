"""How much memory a step needs, and which settings would make it fit."""
