"""Keys, the roster, and messages that only their recipient can read and nobody else can forge."""
