#!/usr/bin/env bash
# Runs Python for Windows under Wine, with these arguments. It sets itself up on Debian 12, given micromamba.
source "$(dirname "$0")/common.sh"
require_packages wine wine64 gcc-mingw-w64-x86-64-win32
# Without Mono and Gecko, Wine downloads nothing. Microsoft's own C runtime comes with that Python.
export WINEPREFIX=$cache/wine WINEDEBUG=-all WINEDLLOVERRIDES="mscoree,mshtml=;ucrtbase=n,b"
drive=$WINEPREFIX/drive_c

if [[ ! -e $drive/venv/pyvenv.cfg ]]; then
    command -v micromamba >/dev/null || { echo "Install micromamba, which fetches Python for Windows." >&2; exit 1; }
    wine winecfg -v win10
    micromamba create --quiet --yes --platform win-64 --prefix "$drive/python" --channel conda-forge python=3.11
    cp "$drive"/python/{ucrtbase,msvcp140*,vcruntime140*,vcomp140,concrt140}.dll "$drive/windows/system32"
    x86_64-w64-mingw32-gcc -shared -o "$drive/windows/system32/bcryptprimitives.dll" "$root/tests/platforms/bcryptprimitives.c"
    # A virtual environment's python.exe is a launcher whose child does the work, as it is for most users.
    wine 'C:\python\python.exe' -m venv --without-pip 'C:\venv' </dev/null 2>&1 | cat
fi
packages=$drive/venv/Lib/site-packages
install_covey x86_64-pc-windows-msvc "$packages" -r "$root/tests/platforms/requirements.txt"
echo "Z:$root/src" >"$(echo "$packages"/*covey.pth)"

export WINEPATH='C:\python\Library\bin'
# Under Wine, Python accepts only pipes as its standard streams.
: | wine 'C:\venv\Scripts\python.exe' "$@" 2>&1 | cat
