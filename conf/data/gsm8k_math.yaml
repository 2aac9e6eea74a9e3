# Easy and hard problems in turn. An adapter that trained on GSM8K alone did no better on MATH than thinking off.
train: [gsm8k, math]
test: ${data.train}
