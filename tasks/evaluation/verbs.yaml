# The verbs that are recognised as the main verb of one of OpenBookQA's facts.
verbs: >-
  absorb add affect allow appear attract become begin bend block boil break breathe build burn carry cause change
  collect come compete conduct connect consume contain convert cool cover create damage decompose decrease depend
  deposit describe destroy determine digest dissolve drink eat emit erode evaporate expand expose fall find flow fly
  form freeze generate get give grow happen harm have heat help hibernate hold impact include increase indicate inherit
  keep kill lay learn live locate lose lower make mean measure melt migrate move need occur orbit pass perform pollinate
  pollute prevent produce protect provide pull push raise receive recycle reduce reflect refract release remain remove
  repel replace reproduce require result revolve rise rotate see send separate store support take transfer transport
  travel turn use warm wear
irregular_past:
  {break: broken, build: built, eat: eaten, emit: emitted, find: found, freeze: frozen, give: given, grow: grown,
  have: had, hold: held, keep: kept, lay: laid, lose: lost, make: made, repel: repelled, see: seen, send: sent,
  take: taken, transfer: transferred, wear: worn}
