"""Sites, their messages and the ledger, and the transports that carry messages between processes."""
