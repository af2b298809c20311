#!/bin/sh
# Plays the loop in a scratch repository. Needs baselinekit on PATH.
set -eu
examples=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/models"
cd "$scratch/models"
export GIT_CONFIG_GLOBAL=/dev/null GIT_PAGER=cat PRE_COMMIT_HOME="$scratch/pre-commit"
export GIT_AUTHOR_NAME=demo GIT_AUTHOR_EMAIL=demo@example.com GIT_COMMITTER_NAME=demo GIT_COMMITTER_EMAIL=demo@example.com

play() {
    printf '\n$ %s\n' "$1"
    eval "$1"
}

git init -q -b main
mkdir -p examples baselines/fixtures
cp "$examples/encoder.py" "$examples/pooler.py" "$examples/__init__.py" examples
for name in _shared encoder pooler; do
    sed 's/, "cuda"//' "$examples/../baselines/fixtures/$name.py" >"baselines/fixtures/$name.py"
done
git add .

play 'baselinekit init'
play 'baselinekit record'
play 'git commit -qm "Add baselines"'
play "sed -i.bak 's/self.mlp_norm(x)))/self.mlp_norm(x)), approximate=\"tanh\")/' examples/encoder.py"
rm examples/encoder.py.bak
if play 'git commit -qam "Use the faster GELU"'; then
    echo "The hook should have stopped that commit." >&2
    exit 1
fi
play 'baselinekit record --reason "GELU in its tanh form, to match the released checkpoint"'
play 'git commit -qam "Use the faster GELU"'
play 'git log -1'
play 'baselinekit verify'
