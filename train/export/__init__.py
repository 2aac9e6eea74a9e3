"""What a finished adapter needs to leave the lab: a card, readable files, and a way to the Hub."""
