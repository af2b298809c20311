#!/bin/sh
# Runs a baselinekit hook with the project's Python. A git client may have no virtual environment on
# PATH, and a linked worktree has no .venv of its own. Set BASELINEKIT_PYTHON to choose.

stage=$1
own=.git common=.git
[ -d .git ] || { own=$(git rev-parse --git-dir); common=$(git rev-parse --git-common-dir); }
case $0 in /*) project=. ;; *) project=${0%/*}/.. ;; esac

# Nothing is left to do if the message is as prepare-commit-msg left it.
[ "$stage" = commit-msg ] && cmp -s "${2:-$own/COMMIT_EDITMSG}" "$own/baselinekit/settled" && exit 0

beside() { [ -x "$1/baselinekit" ] && [ -x "$1/python" ] && python=$1/python; }
remembered() { [ -f "$common/baselinekit/python" ] && read -r found <"$common/baselinekit/python" && [ -x "$found" ] && python=$found; }
installer() { found=$(sed -n "s/^INSTALL_PYTHON='\{0,1\}\([^']*\).*/\1/p" "$common/hooks/pre-commit" 2>/dev/null) && beside "${found%/*}"; }

python=${BASELINEKIT_PYTHON:-}
[ -n "$python" ] ||
    beside "${VIRTUAL_ENV:-/nowhere}/bin" || beside "$project/.venv/bin" || beside .venv/bin || remembered ||
    beside venv/bin || beside "$common/../.venv/bin" || beside "${CONDA_PREFIX:-/nowhere}/bin" || installer

if [ -x "$python" ] || command -v "$python" >/dev/null; then
    # Unlike -m, this keeps the project's own modules from shadowing the standard library.
    set -- "$python" -c 'import sys; sys.path[:] = filter(None, sys.path); from baselinekit.cli import main; main()' hook "$@"
elif [ -z "$python" ] && command -v baselinekit >/dev/null; then
    set -- baselinekit hook "$@"
else
    echo "error: no Python with baselinekit was found. Install it in the project's environment and run" \
        "\`baselinekit init\`, or set BASELINEKIT_PYTHON." >&2
    set -- false
fi

# That stage also runs under --no-verify and rebase, which nothing may stop.
[ "$stage" = prepare-commit-msg ] || exec "$@"
"$@" || true
