-- Objects, floats, a sieve, bit operations and byte strings: little of what workload.lua does.
local Vector = {}
Vector.__index = Vector
function Vector.new(x, y) return setmetatable({ x = x, y = y }, Vector) end
function Vector.__add(a, b) return Vector.new(a.x + b.x, a.y + b.y) end
function Vector:length() return math.sqrt(self.x * self.x + self.y * self.y) end

local place, travelled = Vector.new(0, 0), 0
for step = 1, 60000 do
  place = place + Vector.new(math.cos(step), math.sin(step / 3))
  travelled = travelled + place:length()
end
print(math.floor(travelled))

local composite, primes = {}, {}
for n = 2, 300000 do
  if not composite[n] then
    table.insert(primes, n)
    for multiple = n * n, 300000, n do composite[multiple] = true end
  end
end
print(#primes)

local text, checksum = table.concat(primes, ','):reverse(), 0xffffffff
for i = 1, 60000 do
  checksum = checksum ~ text:byte(i)
  for _ = 1, 8 do checksum = checksum >> 1 ~ 0xedb88320 & -(checksum & 1) end
end
print(checksum)
