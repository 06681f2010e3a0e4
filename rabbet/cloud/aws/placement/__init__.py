"""Where in EC2 an instance goes: placement groups, tenancy, and the network interfaces that tie it to hardware."""
