"""What adapters share: the decorator, guard stacks, hook hosts and options."""
