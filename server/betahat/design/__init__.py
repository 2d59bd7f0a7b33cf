"""From a formula and a table to a frozen recipe, and from a recipe and a table to a design matrix."""
