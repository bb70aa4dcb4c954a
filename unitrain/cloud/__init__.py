"""Object storage, and running as a ModelArts job."""
