# The English wording of generated rows. For another language, copy this file and translate it.
#
# Names, places and labels are single words, since only a space parts one fact from the next, and no word is two of
# these or a month. Where a key has a list of templates, one is drawn each time.

names: [
  Adam, Alan, Alex, Alice, Amy, Andrew, Anna, Ben, Bob, Brian, Carl, Charles, Chris, Dan, David, Diana, Edward, Emily,
  Emma, Eric, Frank, Fred, Gary, George, Hannah, Harry, Helen, Henry, Ian, Jack, James, Jane, Jason, Jim, Joe, John,
  Julia, Karen, Kate, Kevin, Kim, Laura, Linda, Lisa, Lucy, Luke, Maria, Mark, Martin, Mary, Mike, Nancy, Nick, Oliver,
  Paul, Peter, Rachel, Robert, Ryan, Sam, Sarah, Scott, Simon, Steve, Susan, Tim, Tom, Tony]

places: [
  Amsterdam, Atlanta, Austin, Barcelona, Berlin, Boston, Bristol, Chicago, Dallas, Delhi, Denver, Detroit, Dublin,
  Glasgow, Hamburg, Houston, Liverpool, London, Lyon, Madrid, Melbourne, Miami, Milan, Montreal, Moscow, Mumbai, Munich,
  Oxford, Paris, Perth, Portland, Rome, Seattle, Sydney, Tokyo, Toronto, Vancouver, Venice, Vienna]

months: [January, February, March, April, May, June, July, August, September, October, November, December]
truths: [no, yes]
ordinals: [first, second, third, fourth, fifth, sixth]
cardinals: [one, two, three, four, five, six]
below_above: [[below, less than], [above, more than]]
before_after: [[before, earlier than], [after, later than]]

labels:
  sport: [tennis, golf, soccer, hockey, rugby, cricket, baseball]
  color: [red, blue, green, black, white, yellow, orange]
  subject: [math, history, music, art, biology, law, physics]
  language: [French, German, Spanish, Italian, Chinese, Russian]
  hobby: [fishing, cooking, reading, dancing, painting, hiking]
  region: [north, south, east, west, center]

# {at}, by role.
prepositions: {default: of, member: in, rate: for, keeper: for, host: on}

# For each role, nouns as singular/plural, or adjectives. values.py shows a fact of each role. Any number may be stated
# under any noun.
themes:
  sport:
    member: [player/players, runner/runners, rider/riders]
    circle: [fan/fans, guest/guests, supporter/supporters]
    link: [coach/coaches, agent/agents, rival/rivals, trainer/trainers, sponsor/sponsors, deputy/deputies]
    amount: [rating/ratings, handicap/handicaps, record/records, target/targets, fee/fees]
    series: [score/scores, prize/prizes, penalty/penalties]
    date: [debut/debuts, transfer/transfers, retirement/retirements]
    event: [game/games, race/races]
    label: [sport, color, language]
    trait: [injured, strong, famous, tall, fast, young]
    mark: [confirmed, official, disputed]
    rate: [reward/rewards, premium/premiums]
    keeper: [judge/judges, referee/referees]
    host: [host/hosts, announcer/announcers]
  school:
    member: [student/students, teacher/teachers, researcher/researchers]
    circle: [reader/readers, visitor/visitors, pupil/pupils]
    link: [tutor/tutors, mentor/mentors, advisor/advisors, editor/editors, successor/successors]
    amount: [grant/grants, budget/budgets, loan/loans, allowance/allowances]
    series: [grade/grades, result/results, mark/marks]
    date: [graduation/graduations, arrival/arrivals, interview/interviews]
    event: [exam/exams, lesson/lessons, talk/talks]
    label: [subject, language, hobby]
    trait: [absent, late, sick, ready, curious, quiet]
    mark: [checked, published, final]
    rate: [credit/credits, award/awards]
    keeper: [examiner/examiners, reviewer/reviewers]
    host: [speaker/speakers, supervisor/supervisors]
  work:
    member: [worker/workers, driver/drivers, doctor/doctors]
    circle: [client/clients, supplier/suppliers, contact/contacts]
    link: [manager/managers, assistant/assistants, lawyer/lawyers, banker/bankers, landlord/landlords]
    amount: [salary/salaries, debt/debts, rent/rents, pension/pensions, profit/profits]
    series: [bonus/bonuses, bid/bids, bill/bills]
    date: [promotion/promotions, deadline/deadlines, departure/departures]
    event: [trip/trips, meeting/meetings]
    label: [hobby, region, color]
    trait: [busy, married, happy, tired, insured, careful]
    mark: [approved, recorded, audited]
    rate: [tax/taxes, discount/discounts]
    keeper: [clerk/clerks, auditor/auditors]
    host: [guard/guards, cashier/cashiers]

# What stands before the arrow. {a} is the subject; {one} and {many} are the relation's noun.
facts:
  value: "{one} {at} {a}"
  trait: "{a} is {one}"
  mark: "number {a} is {one}"

lists: {comma: "{a}, {b}", and: "{a} and {b}", or: "{a} or {b}", lettered: "({a}) {b}"}

# {measure}: what is known of each name in a list.
measures:
  project: "{one}"
  grouped_count: number of {many}
  grouped_sum: ["total {one}", "combined {one}"]
  grouped_mean: ["rounded average {one}", "rounded mean {one}"]

# A step's phrase holds those of its inputs and then its constants, as {a}, {b} and {c}, or all of them as {list}.
# Each starts with words of its own and ends with an input, so that nested phrases can be read in one way only.
phrases:
  one: the {one} {at} {a}
  many: the {many} {at} {a}
  having: ["the {one} ones among {a}", "those that are {one} among {a}"]
  one_having: ["the {one} one among {a}", "the one that is {one} among {a}"]
  related: those that are {many} {at} {b} among {a}
  where_highest: ["the one with the highest {measure} among {a}", "the one with the largest {measure} among {a}"]
  where_lowest: ["the one with the lowest {measure} among {a}", "the one with the smallest {measure} among {a}"]
  where_latest: ["the one with the latest {measure} among {a}", "the one with the most recent {measure} among {a}"]
  where_earliest: the one with the earliest {measure} among {a}
  where_compared: those whose {measure} is {c} {b} among {a}
  one_where_compared: the one whose {measure} is {c} {b} among {a}
  where_between: those whose {measure} is between {b} and {c} among {a}
  where_equal: those whose {measure} is {b} among {a}
  without: ["those left of {a} without {b}", "those other than {b} among {a}"]
  union: ["the union of {list}", "the joint list of {list}"]
  overlap: ["those common to {a} and {b}", "the overlap of {a} and {b}"]
  both: those both among {a} and among {b}
  count: ["the number of {a}", "the count of {a}"]
  total: ["the total of {a}", "the sum total of {a}"]
  mean: ["the rounded average of {a}", "the rounded mean of {a}"]
  highest: ["the highest of {a}", "the largest of {a}"]
  lowest: ["the lowest of {a}", "the smallest of {a}"]
  latest: ["the latest of {a}", "the most recent of {a}"]
  earliest: the earliest of {a}
  kth_highest: ["the {b} highest of {a}", "the {b} largest of {a}"]
  kth_lowest: ["the {b} lowest of {a}", "the {b} smallest of {a}"]
  k_lowest: ["the {b} lowest of {a}", "the {b} smallest of {a}"]
  each: the {measure} of each of {a}
  sum: the sum of {list}
  difference: ["the difference between {a} and {b}", "the gap between {a} and {b}"]
  product: the product of {a} and {b}
  ratio: ["the rounded ratio of {a} to {b}", "the rounded quotient of {a} by {b}"]
  days: the number of days between {a} and {b}
  who_highest: whoever has the higher of {a} and {b}
  who_lowest: whoever has the lower of {a} and {b}
  who_latest: whoever has the later of {a} and {b}
  who_earliest: whoever has the earlier of {a} and {b}
  # Clauses, which are true or false.
  has: "{a} is {one}"
  among: ["{b} is among {a}", "{b} is one of {a}"]
  compared: "{a} is {c} {b}"
  same: "{a} is the same as {b}"
  different: ["{a} differs from {b}", "{a} is different from {b}"]
  and: "{a} and {b}"
  or: "{a} or {b}, or both"
  # Choices, which are whole questions.
  which_highest: ["Which is highest: {list}?", "Which is largest: {list}?"]
  which_lowest: ["Which is lowest: {list}?", "Which is smallest: {list}?"]
  which_latest: ["Which is latest: {list}?", "Which is most recent: {list}?"]
  which_earliest: ["Which is earliest: {list}?", "Which comes first: {list}?"]
  which_true: ["Which is true: {list}?", "Which holds: {list}?"]

# By the answer's type. {a} is the last step's phrase.
questions:
  name: ["Who is {a}?", "Name {a}."]
  names: ["Who are {a}?", "List {a}."]
  number: ["What is {a}?", "Find {a}."]
  numbers: ["What are {a}?", "List {a}."]
  date: ["When is {a}?", "On what date is {a}?"]
  label: ["What is {a}?", "Name {a}."]
  truth: &yes_or_no ["Is it true that {a}?", "Is it the case that {a}?"]
  verdict: *yes_or_no

# Optional: other ways to ask for a last step, by its phrase's key.
whole_questions:
  count: How many of {a} are there?
  days: How many days lie between {a} and {b}?
  difference: How far apart are {a} and {b}?
