"""Run docs/tutorial.md, paste each block's output below it, and draw its pictures again.

Usage: python docs/pictures/make.py. It needs covey's `dev` extra, matplotlib, and `chromium` on the path.
"""

import contextlib
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

HERE = Path(__file__).resolve().parent
PAGE, ENV = HERE.parent / "tutorial.md", HERE.parents[1] / "examples/water_tower.py"
BLOCK = re.compile(r"(```(python|sh)\n(.*?)```\n)(\n```text\n.*?```\n)?", re.DOTALL)
BLUE, ORANGE, GREY = "#3f51b5", "#e07b00", "#777777"


def output_of(language, source, names):
    if language == "sh":
        command = [sys.executable, "-m", *shlex.split(source)]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(source, names)
    return printed.getvalue()


def shortened(output, storage):
    """Without the tables of trials that are still running, and without the suggestions of `covey check`."""
    parts = [part for part in output.strip("\n").split("\n\n") if " running; " not in part.partition("\n")[0]]
    text = re.split(r"\n  (?:Signs|Try) ", "\n\n".join(parts))[0]
    return text.replace(str(storage), "~/covey_results")


def run_page(storage):
    """The names that the page's code has defined, with its first run as `run`."""
    names, first = {"__name__": "tutorial"}, {}

    def with_output(match):
        block, language, source, old_output = match.groups()
        output = output_of(language, source, names)
        if "run" in names and not first:
            first.update(history=names["run"].history, policy=names["run"].policy)
        return f"{block}\n```text\n{shortened(output, storage)}\n```\n" if old_output else block

    PAGE.write_text(BLOCK.sub(with_output, PAGE.read_text("utf-8")), "utf-8")
    return names | first


def save(image, name):
    image.convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(HERE / name, optimize=True)


def save_figure(figure, name):
    figure.savefig(drawn := io.BytesIO(), dpi=100)
    save(Image.open(drawn), name)


def draw_learning_curve(history, rules_return):
    figure, axes = plt.subplots(figsize=(7, 3), layout="constrained")
    steps = [progress.steps for progress in history]
    axes.plot(steps, [progress.evaluation_return for progress in history], "o-", color=BLUE, label="evaluation")
    axes.plot(steps, [progress.mean_return for progress in history], color=GREY, label="training")
    axes.axhline(rules_return, color=ORANGE, linestyle="--", label="float switch")
    axes.set(xlabel="env steps", ylabel="mean return of a week", xlim=(0, None))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.legend(frameon=False, loc="center right")
    save_figure(figure, "learning-curve.png")


def draw_pumping(env, prices, players):
    figure, rows = plt.subplots(len(players), figsize=(7, 3.8), sharex=True, layout="constrained")
    for axes, (name, act, color) in zip(rows, players, strict=True):
        observation, _ = env.reset(seed=0)
        levels, cost = [observation[0]], 0
        for hour in range(24 * env.days):
            action = act(observation)
            observation, *_, info = env.step(action)
            levels.append(observation[0])
            cost += info["cost"]
            shade = {min(prices): "#dff0df", max(prices): "#f9dcdc"}.get(prices[hour % 24], "white")
            axes.axvspan(hour, hour + 1, color=shade, linewidth=0, zorder=0)
            axes.bar(hour, 0.08 * action, 1, -0.12, align="edge", color=color)
        axes.plot(levels, color=color)
        axes.set(ylabel="level", xlim=(0, 24 * env.days), ylim=(-0.14, 1.05), yticks=[0, 0.5, 1])
        axes.set_title(f"{name} pays {cost:.0f}", loc="left", fontsize=10)
    rows[-1].set(xticks=range(0, 24 * env.days + 1, 12))
    rows[-1].set_xlabel("hours (green is cheap, red is dear, and bars show when the pump runs)")
    save_figure(figure, "pumping.png")


def photograph(report, storage):
    copy = Path("report.html").resolve()
    copy.write_text(report.read_text("utf-8").replace(str(storage), "~/covey_results"), "utf-8")
    flags = (
        "--headless --no-sandbox --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync --hide-scrollbars --window-size=1000,1600 --screenshot=report.png"
    )
    profile = f"--user-data-dir={Path('profile').resolve()}"
    subprocess.run(["chromium", *flags.split(), profile, copy.as_uri()], check=True, capture_output=True)
    save(Image.open("report.png").crop((0, 0, 1000, 1318)), "report.png")  # the window's foot is not always painted


def main():
    plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        storage = Path(folder).resolve() / "results"
        os.environ["COVEY_STORAGE_PATH"] = str(storage)
        shutil.copy(ENV, folder)
        sys.path.append(folder)
        names = run_page(storage)
        draw_learning_curve(names["history"], names["evaluation"].baseline_means["return"].value)
        players = [("The policy", names["policy"].act, BLUE), ("The float switch", names["float_switch"], ORANGE)]
        draw_pumping(names["env"], names["PRICES"], players)
        photograph(names["tuned"].report(), storage)


if __name__ == "__main__":
    main()
