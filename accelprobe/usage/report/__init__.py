"""From usage records to rows, advice, a table and a page."""
