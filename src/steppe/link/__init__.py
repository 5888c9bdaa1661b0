"""What a server and a node say to each other over the node's one WebSocket."""
