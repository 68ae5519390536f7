"""Mining inside the engine: a follower that keeps each process's counts up to date."""
