"""How each kind of change alters the state. Entries are checked before they are written, so nothing here fails."""
