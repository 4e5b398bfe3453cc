"""What every role shares: typed requests, rendering them as messages, and reading replies."""
