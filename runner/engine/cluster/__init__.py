"""What hosts that share a database need: leases, and keeping runs apart when a host is cut off."""
