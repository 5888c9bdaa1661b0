"""Job files, and namespace and node pool files, turned into the JSON that the API takes."""
