"""Mathematics that several estimators share. Open to plugins."""
