"""What users and nodes can ask for. Each checks the request against the state, and adds its changes to a draft."""
