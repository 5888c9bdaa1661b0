"""The functions that job files may call. `library` gathers them."""
