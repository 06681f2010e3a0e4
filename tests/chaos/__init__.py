"""A seeded fault run, judged by a watcher that shares no code with the product."""
