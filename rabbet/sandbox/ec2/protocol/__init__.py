"""What AWS's calls share: wire formats, filters, pages and rate limits."""
