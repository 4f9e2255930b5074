"""Seeded random choices."""

import random
import uuid


class Dice(random.Random):
    def chance(self, probability):
        return self.random() < probability

    def some(self, items, probability):
        return [item for item in items if self.chance(probability)]

    def settings(self, choices, probability):
        """Picks some keys of a table, and for each key one of the values that the table lists."""
        return {key: self.choice(choices[key]) for key in self.some(choices, probability)}

    def uuid(self):
        return str(uuid.UUID(int=self.getrandbits(128), version=4))
