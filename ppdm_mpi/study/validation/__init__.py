"""`ppdm validate`: all of training without each fold in turn, and the figures of those predictions."""
