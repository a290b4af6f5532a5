three: 3
six: !ref <three> * 2
base: &base {a: 1, b: [True, ~, 24_000, 0.5, "x"]}
merged: !new:some.Class
  <<: [*base, {c: !copy <six>}]
  a: !!str 12
  text: |
    two
    lines
