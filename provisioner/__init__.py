"""The controllers that launch, register, disrupt and terminate nodes."""
