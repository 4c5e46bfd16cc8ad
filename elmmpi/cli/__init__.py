"""What people type and read: arguments, exit statuses, `info` and the report."""
