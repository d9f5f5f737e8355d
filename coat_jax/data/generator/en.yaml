# The English wording of generated rows. Any change here changes the rows: raise VERSION in rows.py.
#
# Names and values are single words, since only a space parts one fact from the next. Nearly all words are one piece
# in T5's vocabulary. No name is also a place or a month.

people: &people [
  Adam, Alan, Alex, Alice, Amy, Andrew, Anna, Ben, Bob, Brian, Carl, Charles, Chris, Dan, David, Diana, Edward, Emily,
  Emma, Eric, Frank, Fred, Gary, George, Hannah, Harry, Helen, Henry, Ian, Jack, James, Jane, Jason, Jim, Joe, John,
  Julia, Karen, Kate, Kevin, Kim, Laura, Linda, Lisa, Lucy, Luke, Maria, Mark, Martin, Mary, Mike, Nancy, Nick, Oliver,
  Paul, Peter, Rachel, Robert, Ryan, Sam, Sarah, Scott, Simon, Steve, Susan, Tim, Tom, Tony]

places: [
  Amsterdam, Atlanta, Austin, Barcelona, Berlin, Boston, Bristol, Chicago, Dallas, Delhi, Denver, Detroit, Dublin,
  Glasgow, Hamburg, Houston, Liverpool, London, Lyon, Madrid, Melbourne, Miami, Milan, Montreal, Moscow, Mumbai, Munich,
  Oxford, Paris, Perth, Portland, Rome, Seattle, Sydney, Tokyo, Toronto, Vancouver, Venice, Vienna]

months: [January, February, March, April, May, June, July, August, September, October, November, December]
truths: {true: "yes", false: "no"}
ranks: {2: second, 3: third}
comparisons:
  greater: [{above: above, higher: higher}, {above: over, higher: greater}]
  less: [{above: below, higher: lower}, {above: under, higher: less}]

# A theme lists relations for each role. `range` (both ends included) and `values` say what facts may state; the other
# keys are words for the templates. Amounts, dates, labels and traits come at least in twos, as one may be a distractor.
themes:
  sport:
    names: *people
    member:
      - {member: player, members: players, at: from}
      - {member: runner, members: runners, at: from}
    series:
      - &score {series: score, series_many: scores, range: [2, 99]}
      - &prize {series: prize, series_many: prizes, range: [10, 150]}
    event:
      - {event: game, events: games}
      - &race {event: race, events: races}
    amount:
      - {amount: age, an_amount: an age, range: [16, 45]}
      - {amount: weight, an_amount: a weight, range: [50, 99]}
      - {amount: score, an_amount: a score, range: [2, 99]}
    date: &life_dates [{date: birth date}, {date: start date}]
    link: [{link: coach, links: coaches}, {link: agent, links: agents}]
    label:
      - {label: sport, values: [tennis, golf, soccer, hockey, rugby, cricket, baseball]}
      - {label: team, values: &colors [red, blue, green, black, white, yellow, orange, gold]}
    trait: [{trait: injured}, {trait: retired}, {trait: famous}, {trait: tall}]
  school:
    names: *people
    member:
      - {member: student, members: students, at: from}
      - {member: teacher, members: teachers, at: in}
    series:
      - *score
      - {series: grade, series_many: grades, range: [30, 99]}
    event:
      - {event: exam, events: exams}
      - {event: lesson, events: lessons}
    amount:
      - {amount: age, an_amount: an age, range: [18, 60]}
      - {amount: score, an_amount: a score, range: [2, 99]}
      - {amount: budget, an_amount: a budget, range: [10, 150]}
    date: *life_dates
    link: [{link: tutor, links: tutors}, {link: mentor, links: mentors}]
    label:
      - {label: subject, values: [math, history, music, art, biology, law, physics]}
      - {label: language, values: [French, German, Spanish, Italian, Chinese, Russian]}
    trait: [{trait: absent}, {trait: late}, {trait: sick}, {trait: ready}]
  work:
    names: *people
    member:
      - {member: worker, members: workers, at: in}
      - {member: driver, members: drivers, at: from}
      - {member: doctor, members: doctors, at: in}
    series:
      - {series: bonus, series_many: bonuses, range: [5, 120]}
      - {series: bid, series_many: bids, range: [5, 120]}
    event:
      - &trip {event: trip, events: trips}
      - {event: meeting, events: meetings}
    amount:
      - {amount: age, an_amount: an age, range: [20, 65]}
      - {amount: salary, an_amount: a salary, range: [20, 150]}
      - {amount: debt, an_amount: a debt, range: [2, 99]}
    date: *life_dates
    link: [{link: manager, links: managers}, {link: partner, links: partners}]
    label:
      - {label: hobby, values: [fishing, cooking, reading, dancing, painting, hiking]}
      - {label: union, values: [North, South, East, West, Central]}
    trait: [{trait: busy}, {trait: married}, {trait: happy}, {trait: tired}]
  animals:
    names: [
      Angel, Bear, Blue, Captain, Charlie, Cookie, Duke, Flash, Fox, Ginger, Honey, Hunter, Jazz, King, Lady,
      Lucky, Magic, Max, Pepper, Prince, Queen, Ruby, Shadow, Snow, Star, Storm, Sugar, Tiger]
    member:
      - {member: dog, members: dogs, at: from}
      - {member: horse, members: horses, at: from}
    series: [*score, *prize]
    event:
      - *race
      - {event: show, events: shows}
    amount:
      - {amount: age, an_amount: an age, range: [2, 18]}
      - &price {amount: price, an_amount: a price, range: [20, 150]}
      - {amount: speed, an_amount: a speed, range: [10, 60]}
    date: [{date: birth date}, {date: sale date}]
    link: [&owner {link: owner, links: owners}, {link: trainer, links: trainers}]
    label:
      - {label: color, values: [black, white, brown, gray, red]}
      - {label: medal, values: [gold, silver, bronze]}
    trait: [{trait: hungry}, {trait: calm}, {trait: friendly}, {trait: healthy}]
  hotels:
    names: &things [
      Alpha, Atlas, Aurora, Crown, Crystal, Delta, Diamond, Dragon, Eagle, Empire, Fortune, Freedom, Globe,
      Horizon, Liberty, Mercury, Ocean, Olympic, Pacific, Pearl, Phoenix, Pioneer, Royal, Spirit, Summit]
    member:
      - {member: hotel, members: hotels, at: in}
      - {member: club, members: clubs, at: in}
    series:
      - {series: bill, series_many: bills, range: [10, 150]}
      - {series: rating, series_many: ratings, range: [10, 99]}
    event:
      - {event: inspection, events: inspections}
      - {event: review, events: reviews}
    amount:
      - *price
      - {amount: profit, an_amount: a profit, range: [2, 99]}
      - &capacity {amount: capacity, an_amount: a capacity, range: [20, 150]}
    date: [{date: opening date}, {date: launch date}]
    link: [*owner, {link: chef, links: chefs}]
    label:
      - {label: style, values: [modern, classic, rustic, urban, casual]}
      - {label: color, values: *colors}
    trait: [{trait: open}, {trait: full}, {trait: quiet}, {trait: popular}]
  ships:
    names: *things
    member:
      - {member: ship, members: ships, at: from}
      - {member: boat, members: boats, at: in}
    series:
      - {series: load, series_many: loads, range: [5, 120]}
      - {series: catch, series_many: catches, range: [2, 99]}
    event:
      - *trip
      - {event: repair, events: repairs}
    amount:
      - *capacity
      - {amount: length, an_amount: a length, range: [10, 99]}
      - {amount: speed, an_amount: a speed, range: [5, 45]}
    date: [{date: launch date}, {date: return date}]
    link: [*owner, {link: captain, links: captains}]
    label:
      - {label: cargo, values: [coal, oil, rice, wood, steel, fish, salt]}
      - {label: color, values: *colors}
    trait: [{trait: new}, {trait: empty}, {trait: damaged}, {trait: safe}]

# What stands before the arrow, by role.
facts:
  member: "{member} {at} {subject}"
  series: "{series} of {subject}"
  event: "{event} of {subject}"
  amount: "{amount} of {subject}"
  date: "{date} of {subject}"
  link: "{link} of {subject}"
  label: "{label} of {subject}"
  trait: "{subject} is {trait}"

# By the name of the program in catalogue.py.
questions:
  member_count:
    - How many {members} are {at} {place}?
    - What is the number of {members} {at} {place}?
    - How many {members} {at} {place} are listed?
  series_total:
    - What is the total of {x}'s {series_many}?
    - What do the {series_many} of {x} add up to?
    - What is the sum of all the {series_many} of {x}?
  series_mean:
    - What is {x}'s average {series}?
    - What is the average of the {series_many} of {x}?
    - On average, how high are {x}'s {series_many}?
  series_highest:
    - What is {x}'s highest {series}?
    - What was the largest {series} of {x}?
    - Of all {x}'s {series_many}, which is the highest?
  series_lowest:
    - What is {x}'s lowest {series}?
    - What was the smallest {series} of {x}?
    - Of all {x}'s {series_many}, which is the lowest?
  series_ranked:
    - What is {x}'s {rank} highest {series}?
    - What was the {rank} largest {series} of {x}?
    - Of all {x}'s {series_many}, which is the {rank} highest?
  latest_event:
    - When was {x}'s latest {event}?
    - On what date was the most recent {event} of {x}?
    - When was the most recent of {x}'s {events}?
  members_with_trait:
    - Which {members} {at} {place} are {trait}?
    - Of the {members} {at} {place}, which are {trait}?
  member_links:
    - Who are the {links} of the {members} {at} {place}?
    - Who is the {link} of each {member} {at} {place}?
  both_have_trait:
    - Are {x} and {y} both {trait}?
    - Is it true that both {x} and {y} are {trait}?
  either_has_trait:
    - Is at least one of {x} and {y} {trait}?
    - Is it true that {x} or {y}, or both, are {trait}?
  which_has_trait:
    - Which {member} is {trait}, {x} or {y}?
    - Of {x} and {y}, which one is {trait}?
  amount_gap:
    - How much higher is the {amount} of {x} than that of {y}?
    - What is the difference in {amount} between {x} and {y}?
    - By how much does {x}'s {amount} exceed {y}'s?
  amount_sum:
    - What is the combined {amount} of {x} and {y}?
    - What is {x}'s {amount} plus {y}'s {amount}?
    - What is the total {amount} of {x} and {y}?
  which_is_higher:
    - Which {member} has the higher {amount}, {x} or {y}?
    - Whose {amount} is greater, {x}'s or {y}'s?
  which_is_lower:
    - Which {member} has the lower {amount}, {x} or {y}?
    - Whose {amount} is smaller, {x}'s or {y}'s?
  amounts_compared:
    - Is the {amount} of {x} {higher} than that of {y}?
    - Is {x}'s {amount} {higher} than {y}'s?
  which_is_earlier:
    - Which {member} has the earlier {date}, {x} or {y}?
    - Whose {date} is earlier, {x}'s or {y}'s?
  days_between:
    - How many days later is the {date} of {x} than that of {y}?
    - By how many days does {x}'s {date} follow {y}'s?
  same_label:
    - Do {x} and {y} have the same {label}?
    - Is the {label} of {x} the same as that of {y}?
  members_of_either:
    - Which {members} are {at} either {place} or {other_place}?
    - What are the names of all the {members} {at} {place} or {other_place}?
  count_with_trait:
    - How many {members} {at} {place} are {trait}?
    - Of the {members} {at} {place}, how many are {trait}?
  members_without_trait:
    - Which {members} {at} {place} are not {trait}?
    - Apart from those that are {trait}, which {members} are {at} {place}?
  member_total:
    - What is the total {amount} of the {members} {at} {place}?
    - What is the combined {amount} of all the {members} {at} {place}?
  top_member:
    - Which {member} {at} {place} has the highest {amount}?
    - Of the {members} {at} {place}, whose {amount} is the greatest?
  bottom_member:
    - Which {member} {at} {place} has the lowest {amount}?
    - Of the {members} {at} {place}, whose {amount} is the smallest?
  members_past_limit:
    - Which {members} {at} {place} have {an_amount} {above} {limit}?
    - For which {members} {at} {place} is the {amount} {higher} than {limit}?
  members_with_label:
    - Which {members} {at} {place} have {value} as their {label}?
    - For which {members} {at} {place} is the {label} {value}?
  latest_member:
    - Which {member} {at} {place} has the latest {date}?
    - Of the {members} {at} {place}, whose {date} is the most recent?
  earliest_date:
    - What is the earliest {date} of any {member} {at} {place}?
    - Among the {members} {at} {place}, what is the earliest {date}?
  series_spread:
    - What is the difference between {x}'s highest and lowest {series_many}?
    - How far apart are the largest and the smallest {series} of {x}?
  series_lead:
    - What is the difference between {x}'s highest and {rank} highest {series_many}?
    - By how much does the largest {series} of {x} exceed the {rank} largest?
  count_past_limit:
    - How many {members} {at} {place} have {an_amount} {above} {limit}?
    - For how many {members} {at} {place} is the {amount} {higher} than {limit}?
  count_in_range:
    - How many {members} {at} {place} have {an_amount} between {low} and {high}?
    - For how many {members} {at} {place} is the {amount} between {low} and {high}?
  count_with_label:
    - How many {members} {at} {place} have {value} as their {label}?
    - For how many {members} {at} {place} is the {label} {value}?
  link_of_top_member:
    - Who is the {link} of the {member} {at} {place} with the highest {amount}?
    - Among the {members} {at} {place}, who is the {link} of the one with the greatest {amount}?
  date_of_higher:
    - Of {x} and {y}, what is the {date} of the one with the higher {amount}?
    - What is the {date} of {x} or {y}, whichever has the greater {amount}?
  total_with_trait:
    - What is the total {amount} of the {trait} {members} {at} {place}?
    - What is the combined {amount} of the {members} {at} {place} that are {trait}?
  top_with_trait:
    - Which {trait} {member} {at} {place} has the highest {amount}?
    - Of the {members} {at} {place} that are {trait}, whose {amount} is the greatest?
  count_gap:
    - How many more {members} are {at} {place} than {at} {other_place}?
    - By how many do the {members} {at} {place} outnumber those {at} {other_place}?
  which_total_is_higher:
    - Whose {series_many} add up to more, {x}'s or {y}'s?
    - Which {member} has the higher total of {series_many}, {x} or {y}?
  total_gap:
    - How much higher is the total of {x}'s {series_many} than the total of {y}'s?
    - By how much does the sum of {x}'s {series_many} exceed the sum of {y}'s?
  highest_gap:
    - How much higher is {x}'s highest {series} than {y}'s highest?
    - What is the difference between the largest {series} of {x} and the largest {series} of {y}?
  member_spread:
    - What is the difference between the highest and lowest {amount} among the {members} {at} {place}?
    - Among the {members} {at} {place}, how far apart are the greatest and the smallest {amount}?
  mean_with_label:
    - What is the average {amount} of the {members} {at} {place} whose {label} is {value}?
    - Among the {members} {at} {place} with {value} as their {label}, what is the average {amount}?
