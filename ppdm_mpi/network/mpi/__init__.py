"""All that knows MPI: its launchers, its start and end, and the transport between ranks."""
