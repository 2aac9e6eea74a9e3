"""Tasks and their stages. Start reading in `tasks`."""
