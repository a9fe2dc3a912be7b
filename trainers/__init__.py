"""Built-in trainer profiles, installed as `autoctr.trainers`."""
