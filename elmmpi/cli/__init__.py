"""What the commands share: arguments, exit statuses and printing."""
