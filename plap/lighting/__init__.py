"""Choosing a recipe for a variant (`levels`, `recipes`) and drawing it (`render`)."""
