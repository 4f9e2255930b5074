"""Modules, hooks and packages, as in addon-operator and Deckhouse."""
