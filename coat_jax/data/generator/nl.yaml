# The Dutch wording of generated rows; en.yaml explains the keys. Every noun takes the article "de", and clauses are in
# subordinate word order.

names: [
  Anna, Anouk, Bas, Bram, Daan, Dirk, Els, Emma, Eva, Femke, Fleur, Floris, Gijs, Hanna, Henk, Ilse, Inge, Iris, Jan,
  Jasper, Jeroen, Joost, Julia, Kees, Koen, Lars, Lieke, Lisa, Lotte, Luuk, Maarten, Maud, Mila, Niels, Nina, Noor,
  Pieter, Pim, Roos, Ruben, Sanne, Saskia, Sem, Sofie, Stijn, Tess, Thijs, Tim, Vera, Willem, Wouter]

places: [
  Alkmaar, Almere, Amsterdam, Antwerpen, Arnhem, Assen, Breda, Brugge, Brussel, Delft, Deventer, Eindhoven, Gent, Gouda,
  Groningen, Haarlem, Hasselt, Leiden, Leuven, Maastricht, Mechelen, Nijmegen, Rotterdam, Tilburg, Utrecht, Zwolle]

months: [januari, februari, maart, april, mei, juni, juli, augustus, september, oktober, november, december]
truths: [nee, ja]
ordinals: [eerste, tweede, derde, vierde, vijfde, zesde]
cardinals: [een, twee, drie, vier, vijf, zes]
below_above: [[lager dan, kleiner dan], [hoger dan, groter dan]]
before_after: [[eerder dan, vroeger dan], [later dan, recenter dan]]

labels:
  sport: [tennis, golf, voetbal, hockey, rugby, korfbal, judo]
  kleur: [rood, blauw, groen, zwart, wit, geel, oranje]
  studie: [wiskunde, geschiedenis, muziek, biologie, rechten, natuurkunde]
  taal: [Frans, Duits, Spaans, Italiaans, Chinees, Fries]
  hobby: [vissen, koken, lezen, dansen, schilderen, wandelen]
  regio: [noord, zuid, oost, west, midden]

prepositions: {default: van, member: in, rate: voor, keeper: voor, host: op}

themes:
  sport:
    member: [speler/spelers, loper/lopers, renner/renners]
    circle: [fan/fans, gast/gasten, supporter/supporters]
    link: [coach/coaches, agent/agenten, rivaal/rivalen, trainer/trainers, sponsor/sponsors, vervanger/vervangers]
    amount: [rating/ratings, handicap/handicaps, limiet/limieten, inzet/inzetten, vergoeding/vergoedingen]
    series: [score/scores, prijs/prijzen, boete/boetes]
    date: [keuring/keuringen, transfer/transfers, huldiging/huldigingen]
    event: [wedstrijd/wedstrijden, race/races]
    label: [sport, kleur, taal]
    trait: [geblesseerd, sterk, beroemd, lang, snel, jong]
    mark: [bevestigd, officieel, omstreden]
    rate: [beloning/beloningen, premie/premies]
    keeper: [keurmeester/keurmeesters, scheidsrechter/scheidsrechters]
    host: [presentator/presentatoren, omroeper/omroepers]
  school:
    member: [student/studenten, docent/docenten, onderzoeker/onderzoekers]
    circle: [lezer/lezers, bezoeker/bezoekers, leerling/leerlingen]
    link: [tutor/tutoren, mentor/mentoren, adviseur/adviseurs, redacteur/redacteuren, opvolger/opvolgers]
    amount: [beurs/beurzen, subsidie/subsidies, lening/leningen, toelage/toelagen]
    series: [uitslag/uitslagen, score/scores, beoordeling/beoordelingen]
    date: [inschrijving/inschrijvingen, aankomst/aankomsten, promotie/promoties]
    event: [toets/toetsen, les/lessen, lezing/lezingen]
    label: [studie, taal, hobby]
    trait: [afwezig, ijverig, ziek, klaar, nieuwsgierig, stil]
    mark: [nagekeken, gepubliceerd, definitief]
    rate: [bonus/bonussen, toeslag/toeslagen]
    keeper: [examinator/examinatoren, corrector/correctoren]
    host: [spreker/sprekers, surveillant/surveillanten]
  werk:
    member: [werknemer/werknemers, chauffeur/chauffeurs, arts/artsen]
    circle: [klant/klanten, leverancier/leveranciers, relatie/relaties]
    link: [manager/managers, assistent/assistenten, advocaat/advocaten, bankier/bankiers, huisbaas/huisbazen]
    amount: [omzet/omzetten, schuld/schulden, huur/huren, uitkering/uitkeringen, winst/winsten]
    series: [bonus/bonussen, offerte/offertes, rekening/rekeningen]
    date: [benoeming/benoemingen, deadline/deadlines, verhuizing/verhuizingen]
    event: [reis/reizen, vergadering/vergaderingen]
    label: [hobby, regio, kleur]
    trait: [druk, getrouwd, blij, moe, verzekerd, zorgvuldig]
    mark: [goedgekeurd, geboekt, gecontroleerd]
    rate: [belasting/belastingen, korting/kortingen]
    keeper: [boekhouder/boekhouders, controleur/controleurs]
    host: [bewaker/bewakers, kassier/kassiers]

facts:
  value: "{one} {at} {a}"
  trait: "{a} is {one}"
  mark: "getal {a} is {one}"

lists: {comma: "{a}, {b}", and: "{a} en {b}", or: "{a} of {b}", lettered: "({a}) {b}"}

measures:
  project: "{one}"
  grouped_count: hoeveelheid {many}
  grouped_sum: ["totale {one}", "opgetelde {one}"]
  grouped_mean: afgeronde gemiddelde {one}

phrases:
  one: de {one} {at} {a}
  many: de {many} {at} {a}
  having: degenen die {one} zijn onder {a}
  one_having: degene die {one} is onder {a}
  related: degenen die {many} {at} {b} zijn onder {a}
  where_highest: ["degene met de hoogste {measure} onder {a}", "degene met de grootste {measure} onder {a}"]
  where_lowest: ["degene met de laagste {measure} onder {a}", "degene met de kleinste {measure} onder {a}"]
  where_latest: ["degene met de laatste {measure} onder {a}", "degene met de meest recente {measure} onder {a}"]
  where_earliest: degene met de vroegste {measure} onder {a}
  where_compared: degenen van wie de {measure} {c} {b} is onder {a}
  one_where_compared: degene van wie de {measure} {c} {b} is onder {a}
  where_between: degenen van wie de {measure} tussen {b} en {c} ligt onder {a}
  where_equal: degenen van wie de {measure} {b} is onder {a}
  without: ["de rest van {a} zonder {b}", "de overigen van {a} na aftrek van {b}"]
  union: ["de vereniging van {list}", "de gezamenlijke lijst van {list}"]
  overlap: ["de doorsnede van {a} en {b}", "de overlap van {a} en {b}"]
  both: degenen die horen bij zowel {a} als {b}
  count: het aantal van {a}
  total: het totaal van {a}
  mean: het afgeronde gemiddelde van {a}
  highest: ["de hoogste van {a}", "de grootste van {a}"]
  lowest: ["de laagste van {a}", "de kleinste van {a}"]
  latest: ["de laatste van {a}", "de meest recente van {a}"]
  earliest: de vroegste van {a}
  kth_highest: ["de {b} hoogste van {a}", "de {b} grootste van {a}"]
  kth_lowest: ["de {b} laagste van {a}", "de {b} kleinste van {a}"]
  k_lowest: ["de {b} laagste van {a}", "de {b} kleinste van {a}"]
  each: de {measure} van elk van {a}
  sum: de som van {list}
  difference: het verschil tussen {a} en {b}
  product: het product van {a} en {b}
  ratio: de afgeronde verhouding van {a} tot {b}
  days: het aantal dagen tussen {a} en {b}
  who_highest: degene met de hoogste van {a} en {b}
  who_lowest: degene met de laagste van {a} en {b}
  who_latest: degene met de laatste van {a} en {b}
  who_earliest: degene met de vroegste van {a} en {b}
  has: "{a} {one} is"
  among: ["{b} hoort bij {a}", "{b} behoort tot {a}"]
  compared: "{a} {c} {b} is"
  same: "{a} gelijk is aan {b}"
  different: "{a} verschilt van {b}"
  and: "{a} en {b}"
  or: "{a} of {b}, of allebei"
  which_highest: ["Wat is het hoogst: {list}?", "Wat is het grootst: {list}?"]
  which_lowest: ["Wat is het laagst: {list}?", "Wat is het kleinst: {list}?"]
  which_latest: "Wat is het laatst: {list}?"
  which_earliest: ["Wat is het vroegst: {list}?", "Wat komt het eerst: {list}?"]
  which_true: "Klopt het dat {list}? Kies er een."

questions:
  name: ["Wie is {a}?", "Noem {a}."]
  names: ["Wie zijn {a}?", "Noem {a}."]
  number: ["Wat is {a}?", "Bepaal {a}."]
  numbers: ["Wat zijn {a}?", "Noem {a}."]
  date: ["Wanneer is {a}?", "Op welke datum is {a}?"]
  label: ["Wat is {a}?", "Noem {a}."]
  truth: &yes_or_no ["Klopt het dat {a}?", "Is het waar dat {a}?"]
  verdict: *yes_or_no

whole_questions:
  count: Hoeveel van {a} zijn er?
  days: Hoeveel dagen liggen er tussen {a} en {b}?
  difference: Hoeveel schelen {a} en {b}?
