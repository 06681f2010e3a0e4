"""The provider Protocol, and one package for each cloud that implements it."""
