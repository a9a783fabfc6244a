#!/usr/bin/env bash
# Stores one file of each kind, as this release writes it, in a new folder. Beside each go its results.
#
#   write.sh VERSION
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"
mkdir "${1:?name the new folder after the format version}"
cd "$1"
sites=(../site-?.csv)

model() {
    ppdm train "${sites[@]}" --quiet -o "model-$1.h5" "${@:2}"
    ppdm predict "model-$1.h5" ../new.csv -o "model-$1.csv"
}
model committee --basis-size 12 --checkpoint checkpoint --ledger ledger
model pooled --basis-size 12 --method pooled
model exact --modules exact --allow-row-sharing
for combiner in stacking vote nearest; do
    model $combiner --basis-size 12 --combiner $combiner --keep-modules
done
model gaussian --basis-size 12 --kernel gaussian
model number --basis-size 12 --task regress --label level
model linear --method linear --ridge 0.01
cat >schema.json <<'END'
{
  "label": "class",
  "classes": ["high", "low"],
  "columns": {"level": "number", "events": "number", "colour": ["blue", "red"]}
}
END
model private --epsilon 8 --schema schema.json
ppdm audit ledger --json >ledger.json

dictionary() {
    ppdm dictionary fit "${sites[@]}" --quiet --atoms 2 --family "$1" -o "dictionary-$1" "${@:2}"
    rm "dictionary-$1"/site-00[12].h5
    ppdm dictionary score "dictionary-$1" ../new.csv --site 0 -o "dictionary-$1.csv"
}
dictionary gaussian --label class
dictionary diagonal --label class
dictionary sparse --label class --ordered
dictionary poisson --label class --drop level --drop colour
dictionary categorical --drop level --drop events
