"""Files that are rendered from variables and services, and kept up to date."""
