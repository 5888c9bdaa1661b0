"""How the cluster is shared: the tree of queues, what each uses, and what each is due."""
