#!/usr/bin/env bash
# Builds the wheel and the sdist, and does a new user's first job with each, outside the checkout.
source "$(dirname "$0")/common.sh"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
uv build --out-dir "$work" "$root"
cd "$work"
export COVEY_STORAGE_PATH=$work/results COVEY_CACHE_DIR=$work/cache

# first_job PYTHON RESOLUTION ARCHIVE [EXTRA ...]
first_job() {
    local python=$cache/python-$1
    [[ -d $python ]] || micromamba create --quiet --yes --prefix "$python" --channel conda-forge "python=$1"
    rm -rf venv results && uv venv --python "$python/bin/python" venv
    # Given in a file, covey's dependencies count as direct ones.
    "$python/bin/python" - "$root/pyproject.toml" "${@:4}" >dependencies.txt <<'PYTHON'
import sys, tomllib
with open(sys.argv[1], "rb") as file:
    project = tomllib.load(file)["project"]
for requirements in [project["dependencies"], *(project["optional-dependencies"][name] for name in sys.argv[2:])]:
    print(*requirements, sep="\n")
PYTHON
    uv pip install --python venv --resolution "$2" --only-binary :all: -r dependencies.txt
    uv pip install --python venv --no-deps "$3"
    cp "$root"/examples/{cartpole_grid.yaml,job_shop.py,battery.py,battery.yaml} .
    (
        PATH=$work/venv/bin:$PATH
        covey tune cartpole_grid.yaml --stop training_iteration=2
        covey resume results/* --stop training_iteration=3
        covey confirm results/* --top 2 --seeds 2
        covey eval results/* --baseline random --episodes 5
        covey report results/*
        covey tune battery.yaml --stop training_iteration=1
        covey auto job_shop:JobShop --baseline job_shop:rule --budget 40s
        python "$root/tests/platforms/first_script.py"
        if [[ " ${*:4} " == *" offline "* ]]; then
            covey record CartPole-v1 --policy random --episodes 3 --out logs
            python "$root/tests/platforms/first_data_sets.py"
        fi
    ) >log.txt 2>&1 || { cat log.txt; exit 1; }
    echo "passed: $(basename "$3") on $(venv/bin/python --version) with the $2 dependencies"
}

first_job "${OLDEST:-3.11}" lowest-direct covey-*.whl offline
first_job "${NEWEST:-3.14}" highest covey-*.tar.gz
