"""Teams, hours, work and waiting learned from events, and the replay of their queues."""
