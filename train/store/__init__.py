"""What a run keeps under `out`, and how each piece is named."""
