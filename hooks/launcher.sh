#!/bin/sh
# Runs a baselinekit hook with the project's Python. A git client may have no virtual environment on
# PATH, and a linked worktree has no .venv of its own. Set BASELINEKIT_PYTHON to choose.

stage=$1
git_dir=.git common=.git
[ -d .git ] || { git_dir=$(git rev-parse --git-dir); common=$(git rev-parse --git-common-dir); }
# A relative path is the copy in a project's baselines/ folder, and an absolute one the published hook.
case $0 in /*) project=. ;; *) project=${0%/*}/.. ;; esac

# Nothing is left to do if the message is as prepare-commit-msg left it.
[ "$stage" = commit-msg ] && cmp -s "${2:-$git_dir/COMMIT_EDITMSG}" "$git_dir/baselinekit/settled" && exit 0

use_python_in() { [ -x "$1/baselinekit" ] && [ -x "$1/python" ] && python=$1/python; }
use_remembered_python() { [ -f "$common/baselinekit/python" ] && read -r found <"$common/baselinekit/python" && [ -x "$found" ] && python=$found; }
use_pre_commits_python() { found=$(sed -n "s/^INSTALL_PYTHON='\{0,1\}\([^']*\).*/\1/p" "$common/hooks/pre-commit" 2>/dev/null) && use_python_in "${found%/*}"; }

python=${BASELINEKIT_PYTHON:-}
[ -n "$python" ] ||
    use_python_in "${VIRTUAL_ENV:-/nowhere}/bin" || use_python_in "$project/.venv/bin" || use_python_in .venv/bin ||
    use_remembered_python || use_python_in venv/bin || use_python_in "$common/../.venv/bin" ||
    use_python_in "${CONDA_PREFIX:-/nowhere}/bin" || use_pre_commits_python

if [ -x "$python" ] || command -v "$python" >/dev/null; then
    # Unlike -m, this keeps the project's own modules from shadowing the standard library.
    set -- "$python" -c 'import sys; sys.path[:] = filter(None, sys.path)
try: from baselinekit.cli import main
except ImportError: sys.exit(f"error: {sys.executable} has no baselinekit. Install it there, set BASELINEKIT_PYTHON, or take its hooks out of the hook config.")
main()' hook "$@"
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
