"""Saving a game in progress, and getting back to it by playing each agent's actions again."""

import functools

import numpy as np

from covey.common.global_random import GlobalRandom
from covey.common.watchdog import Watchdog
from covey.envs.agents.episode import Seat
from covey.envs.agents.game import Game
from covey.envs.batch.episode_restore import DIFFERS, restore_slot, save_slot
from covey.rl.sampling.seat_players import SeatPlayers
from covey.rl.sampling.tracks import Track
from covey.store.state import State


def _checksum(game: Game, seat: Seat, players: SeatPlayers) -> str:
    """Of all that it has observed and been paid."""
    track: Track = seat.player
    before = track.digest
    if game.is_due(seat) and not track.script:
        players.actor(seat.policy).look(game, seat)
    digest, track.digest = track.digest, before
    return f"{digest:x} {seat.steps} {seat.total_reward.hex()}"


def save_game(game: Game, players: SeatPlayers, most_steps: int) -> State:
    can_replay, seats = game.length <= most_steps, {}
    for seat in game.seats.values():
        track: Track = seat.player
        seats[seat.order[1]] = {
            "policy": seat.policy,
            "actions": np.array(track.actions if can_replay else [], np.float64),
            "checksum": _checksum(game, seat, players),
            "open_row": track.rows[0] if track.rows else None,
            "steps": track.steps,
            "lane": track.lane,
            "memory": track.memory,
            "drift": track.drift,
        }
    return save_slot(game) | {"length": game.length if can_replay else None, "seats": seats}


def restore_game(
    game: Game, saved: State, players: SeatPlayers, global_random: GlobalRandom, watchdog: Watchdog
) -> str:
    """Returns why that failed, or nothing."""
    replay = None if saved["length"] is None else functools.partial(_replay, game, saved, players, watchdog)
    if problem := restore_slot(game, saved, global_random, replay, watchdog.feed):
        return problem
    found = {seat.order[1]: _checksum(game, seat, players) for seat in game.seats.values()}
    if found != {agent: seat["checksum"] for agent, seat in saved["seats"].items()}:
        return DIFFERS
    for seat in game.seats.values():  # older weights made these, so replaying cannot
        track, own = seat.player, saved["seats"][seat.order[1]]
        track.steps, track.lane, track.memory, track.drift = (own[key] for key in ("steps", "lane", "memory", "drift"))
        if own["open_row"] is not None and players.is_recorded(seat.policy):
            track.rows.append(own["open_row"])
    return ""


def _replay(game: Game, saved: State, players: SeatPlayers, watchdog: Watchdog) -> str:
    for _ in range(saved["length"]):
        watchdog.feed()
        for seat in game.due:
            track: Track = seat.player
            actions = saved["seats"].get(seat.order[1], {}).get("actions", ())
            if seat.steps >= len(actions):
                return DIFFERS
            track.actions.append(row := actions[seat.steps])
            if track.script:  # it is asked again, so that it comes to remember the same
                again = track.script.row(seat.observation, seat.reward, seat.info)
                if track.script.has_memory and (again != row).any():
                    return f"the policy {seat.policy!r} chose other actions when it was asked again"
                seat.action = track.script.action(row)
            else:
                actor = players.actor(seat.policy)
                actor.look(game, seat)
                (seat.action,) = actor.decode(row[None].astype(np.float32))
        game.env.changes.replay_step(game.length)
        game.step()
        if game.is_over:
            return DIFFERS
    return ""
