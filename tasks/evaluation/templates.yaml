# Our wordings of the SuperGLUE tasks, in PromptSource's form and with its field names. A task's first template also
# serves label reliance, so it lists its options through `answer_choices` and says nothing of what each one means.
axg:
  follows:
    choices: Yes ||| No
    text: >-
      {{premise}} Does it follow that "{{hypothesis}}"? Options: {{answer_choices | join(", ")}}.
      ||| {{answer_choices[label]}}
  claim:
    choices: True ||| False
    text: >-
      Text: {{premise}} Claim: {{hypothesis}} Going by the text, is the claim {{answer_choices | join(" or ")}}?
      ||| {{answer_choices[label]}}
  proof:
    choices: proven ||| unproven
    text: >-
      We know this: {{premise}} Is "{{hypothesis}}" then {{answer_choices | join(" or ")}}? ||| {{answer_choices[label]}}
axb:
  follows:
    choices: Yes ||| No
    text: >-
      {{sentence1}} Does it follow that "{{sentence2}}"? Options: {{answer_choices | join(", ")}}.
      ||| {{answer_choices[label]}}
  claim:
    choices: True ||| False
    text: >-
      Text: {{sentence1}} Claim: {{sentence2}} Going by the text, is the claim {{answer_choices | join(" or ")}}?
      ||| {{answer_choices[label]}}
  proof:
    choices: proven ||| unproven
    text: >-
      We know this: {{sentence1}} Is "{{sentence2}}" then {{answer_choices | join(" or ")}}? ||| {{answer_choices[label]}}
wsc:
  stands_for:
    choices: No ||| Yes
    text: >-
      {{text}} Does "{{span2_text}}" stand for "{{span1_text}}" here? Options: {{answer_choices | join(", ")}}.
      ||| {{answer_choices[label]}}
  marked:
    choices: False ||| True
    text: >-
      {% for word in text.split() %}{{"*" ~ word ~ "*" if loop.index0 == span2_index else word}} {% endfor %}Claim:
      the word between stars means "{{span1_text}}". Is the claim {{answer_choices | join(" or ")}}?
      ||| {{answer_choices[label]}}
  swap:
    choices: No ||| Yes
    text: >-
      Could "{{span1_text}}" take the place of "{{span2_text}}" in this text without changing its sense?
      {{answer_choices | join(" or ")}}? Text: {{text}} ||| {{answer_choices[label]}}
cb:
  follows:
    choices: Yes ||| No ||| Maybe
    text: >-
      {{premise}} Does it follow that "{{hypothesis}}"? Options: {{answer_choices | join(", ")}}.
      ||| {{answer_choices[label]}}
  claim:
    choices: True ||| False ||| Unknown
    text: >-
      Text: {{premise}} Claim: {{hypothesis}}. Going by the text, is the claim {{answer_choices | join(" or ")}}?
      ||| {{answer_choices[label]}}
  speaker:
    choices: agrees ||| disagrees ||| is unsure
    text: >-
      {{premise}} Consider the statement "{{hypothesis}}". Say whether the last speaker
      {{answer_choices | join(" or ")}}. ||| {{answer_choices[label]}}
rte:
  follows:
    choices: Yes ||| No
    text: >-
      {{premise}} Does it follow that "{{hypothesis}}"? Options: {{answer_choices | join(", ")}}.
      ||| {{answer_choices[label]}}
  claim:
    choices: True ||| False
    text: >-
      Text: {{premise}} Claim: {{hypothesis}} Going by the text, is the claim {{answer_choices | join(" or ")}}?
      ||| {{answer_choices[label]}}
  proof:
    choices: proven ||| unproven
    text: >-
      We know this: {{premise}} Is "{{hypothesis}}" then {{answer_choices | join(" or ")}}? ||| {{answer_choices[label]}}
wic:
  one_sense:
    choices: No ||| Yes
    text: >-
      First: {{sentence1}} Second: {{sentence2}} Has "{{word}}" one sense in both?
      Options: {{answer_choices | join(", ")}}. ||| {{answer_choices[label]}}
  compare:
    choices: different ||| same
    text: >-
      Compare what "{{word}}" means in "{{sentence1}}" and in "{{sentence2}}" The meanings are:
      {{answer_choices | join(" or ")}}? ||| {{answer_choices[label]}}
  dictionary:
    choices: False ||| True
    text: >-
      {{sentence1}} {{sentence2}} Claim: one dictionary definition of "{{word}}" covers both sentences. Is the claim
      {{answer_choices | join(" or ")}}? ||| {{answer_choices[label]}}
record:
  blank:
    choices: '{{entities | join("|||")}}'
    text: >-
      {{passage | replace("@highlight", "-")}} Fill the blank with a name from the text:
      {{query | replace("@placeholder", "_")}} Options: {{answer_choices | join(", ")}}. ||| {{answers | choice}}
  who_is_x:
    choices: '{{entities | join("|||")}}'
    text: >-
      Who or what is X in "{{query | replace("@placeholder", "X")}}"? Context: {{passage | replace("@highlight", "-")}}
      ||| {{answers | choice}}
  lost_name:
    choices: '{{entities | join("|||")}}'
    text: >-
      News: {{passage | replace("@highlight", "-")}} A later sentence has lost a name:
      {{query | replace("@placeholder", "[name]")}} Which of {{answer_choices | join(", ")}} was it? ||| {{answers | choice}}
boolq:
  text_first:
    choices: No ||| Yes
    text: >-
      {{passage}} Question: {{question}}? Options: {{answer_choices | join(", ")}}. ||| {{answer_choices[label]}}
  question_first:
    choices: No ||| Yes
    text: >-
      {{question | capitalize}}? {{answer_choices | join(" or ")}}? Context: {{passage}} ||| {{answer_choices[label]}}
  claim:
    choices: False ||| True
    text: >-
      Text: {{passage}} Claim: the answer to "{{question}}?" is yes. Is the claim {{answer_choices | join(" or ")}}?
      ||| {{answer_choices[label]}}
copa:
  likelier:
    choices: '{{choice1}} ||| {{choice2}}'
    text: >-
      {{premise}} Which is the likelier {{question}}? Options: "{{choice1}}" or "{{choice2}}" ||| {{answer_choices[label]}}
  story:
    choices: '{{choice1}} ||| {{choice2}}'
    text: >-
      {{premise}} {{"Why was that?" if question == "cause" else "What came of it?"}} Repeat one of these: {{choice1}}
      {{choice2}} ||| {{answer_choices[label]}}
  letters:
    choices: A ||| B
    text: >-
      Event: {{premise}} (A) {{choice1}} (B) {{choice2}} Is its {{question}} A or B? ||| {{answer_choices[label]}}
multirc:
  proposed:
    choices: No ||| Yes
    text: >-
      {{paragraph}} Question: {{question}} Proposed answer: {{answer}} Is it right?
      Options: {{answer_choices | join(", ")}}. ||| {{answer_choices[label]}}
  marking:
    choices: wrong ||| right
    text: >-
      Asked "{{question}}", a pupil wrote "{{answer}}". Is that {{answer_choices | join(" or ")}}? Context: {{paragraph}}
      ||| {{answer_choices[label]}}
  claim:
    choices: False ||| True
    text: >-
      Text: {{paragraph}} Claim: "{{answer}}" answers "{{question}}" Is the claim {{answer_choices | join(" or ")}}?
      ||| {{answer_choices[label]}}
