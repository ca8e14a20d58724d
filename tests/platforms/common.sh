# Sourced by the scripts that set another platform up. What they fetch is kept under $cache, outside the checkout.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/covey-platforms
mkdir -p "$cache"
unset PYTHONDONTWRITEBYTECODE
export OPENBLAS_NUM_THREADS=1 UV_NATIVE_TLS=1

# Debian's packages.
require_packages() {
    dpkg --status "$@" >/dev/null 2>&1 && return
    local sudo=$( ((EUID)) && echo sudo)
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

# pip would choose dependencies by this machine's markers, and so leave out those that only another system needs.
uv() {
    if [[ ! -x $cache/uv/bin/uv ]]; then
        python3 -m venv "$cache/uv" && "$cache/uv/bin/pip" install -q uv
    fi
    "$cache/uv/bin/uv" --quiet "$@"
}

# install_covey PLATFORM FOLDER [PACKAGE ...]: covey's record and its dependencies. Its code stays in the checkout.
install_covey() {
    local stamp=$2/.installed
    [[ -e $stamp && -z $(find "$root"/{pyproject.toml,src/covey/__init__.py,tests/platforms/requirements.txt} -newer "$stamp") ]] && return
    uv pip install --link-mode copy --python-platform "$1" --python-version 3.11 --target "$2" --editable "$root" "${@:3}"
    touch "$stamp"
}
