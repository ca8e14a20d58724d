"""A SimPy model of a line that fills four colours of paint, and loses time whenever it changes from one to another.

It needs `pip install simpy`. From this folder:

    python paint_line.py
"""

import numpy as np
import simpy
from gymnasium import spaces

import covey
from covey.algorithms import PPO

COLOURS = "white", "yellow", "blue", "black"
DEMANDS = np.array([0.6, 0.35, 0.25, 0.15])  # pallets an hour
MARGINS = 10, 12, 14, 20  # of a pallet that is sold. An order that finds no stock is lost
FILLING_HOURS, HOLDING_COST, WASHING_COST = 0.4, 0.1, 2.0  # for a pallet, a pallet's hour, and an hour
# From the row's colour to the column's. Going lighter takes a full wash.
CHANGE_HOURS = (0, 0.5, 0.5, 0.5), (1.5, 0, 0.5, 0.5), (3, 2, 0, 0.5), (4, 3, 2, 0)
ROOM, WAIT = 20, len(COLOURS)  # pallets of each colour in the store, and the action that fills none


class PaintLine(covey.Simulation):
    """Whenever the line is free, it fills a pallet of a chosen colour, or waits for the next order.

    So a decision may be followed by the next within minutes, or only after a wash of four hours.
    """

    observation_space = spaces.Dict(
        stocks=spaces.Box(0, ROOM, (len(COLOURS),)),
        colour=spaces.Discrete(len(COLOURS)),
        action_mask=spaces.MultiBinary(len(COLOURS) + 1),
    )
    action_space = spaces.Discrete(len(COLOURS) + 1)

    def __init__(self, hours=24 * 7):
        self.hours = hours

    def simulate(self, agent):
        self.clock = simpy.Environment()
        self.stocks, self.colour = self.np_random.integers(0, 8, len(COLOURS)).tolist(), 0
        self.profit, self.lost, self.booked_until = 0.0, 0, 0.0
        self.next_order = self.clock.event()
        for colour in range(len(COLOURS)):
            # With a generator of its own, each colour gets the same orders whatever the line does.
            self.clock.process(self.customers(colour, np.random.default_rng(self.np_random.integers(2**63))))
        self.clock.run(until=self.clock.process(self.line(agent)))
        agent.truncate(self.observe(), **self.report())

    def customers(self, colour, rng):
        while True:
            yield self.clock.timeout(rng.exponential(1 / DEMANDS[colour]))
            if self.clock.now >= self.hours:
                return
            self.book_holding()
            if self.stocks[colour]:
                self.stocks[colour] -= 1
                self.profit += MARGINS[colour]
            else:
                self.lost += 1
            order, self.next_order = self.next_order, self.clock.event()
            order.succeed()

    def line(self, agent):
        closing = self.clock.timeout(self.hours)
        while not closing.processed:
            action = agent.act(self.observe(), **self.report())
            if action == WAIT:
                yield self.next_order | closing
                continue
            change = CHANGE_HOURS[self.colour][action]
            self.colour, self.profit = action, self.profit - WASHING_COST * change
            yield self.clock.timeout(min(change + FILLING_HOURS, self.hours - self.clock.now))
            self.book_holding()
            self.stocks[action] += 1

    def book_holding(self):
        self.profit -= HOLDING_COST * sum(self.stocks) * (self.clock.now - self.booked_until)
        self.booked_until = self.clock.now

    def observe(self):
        mask = [stock < ROOM for stock in self.stocks] + [True]
        return {"stocks": np.float32(self.stocks), "colour": self.colour, "action_mask": np.int8(mask)}

    def report(self):
        """What has happened since the last decision."""
        self.book_holding()
        reward, lost, self.profit, self.lost = self.profit, self.lost, 0.0, 0
        return {"reward": reward, "time": self.clock.now, "info": {"lost": lost}}


def reorder_levels(observation, numbers=(10, 6, 5, 5, 4, 5, 2, 2, 1.62, 0.36)):
    """The rule to beat: fill the present colour up to its level, and then change to one below its reorder point.

    Of several such colours it takes the one with the fewest hours of stock, where a long change counts against it. It
    leaves a colour early for one that has run out. Its numbers were tuned by differential evolution, with
    `benchmarks/own_loop.py --tune`.
    """
    levels, points, change_weight, early_share = numbers[:4], numbers[4:8], numbers[8], numbers[9]
    stocks, present = observation["stocks"].tolist(), observation["colour"]
    due = [colour for colour, stock in enumerate(stocks) if stock < points[colour] and colour != present]
    may_leave = stocks[present] >= early_share * levels[present] and any(not stocks[colour] for colour in due)
    if stocks[present] < levels[present] and not may_leave:
        return present
    if not due:
        return WAIT
    return min(due, key=lambda colour: stocks[colour] / DEMANDS[colour] + change_weight * CHANGE_HOURS[present][colour])


if __name__ == "__main__":
    run = covey.fit(PPO(), PaintLine, steps=1_000_000, seed=1)
    print(run.evaluate(reorder_levels, episodes=300))
    print("One week's profit:", PaintLine().play(run.policy, seed=1))
