"""From a site's density to alarms, events and blame. Nothing here sends a message."""
