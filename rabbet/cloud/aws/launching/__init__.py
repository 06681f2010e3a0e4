"""From a request for instances to a CreateFleet call, and from its answer to what happens next."""
